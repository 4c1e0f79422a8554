"""The subprocess in which everything executes, and its handle."""

FOLDER_VARIABLE = "DISPATCHLENS_WORKER_FOLDER"
"""The environment variable that names the temporary folder which the client has made for its worker."""
