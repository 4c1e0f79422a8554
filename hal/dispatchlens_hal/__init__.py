"""The embedded CPU HAL: a kernel compiler, a device, measurements, and the worker process that holds them."""
