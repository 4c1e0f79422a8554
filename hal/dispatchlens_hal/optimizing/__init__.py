"""`optimize`: builds modules for stock IREE with other flags and with our kernels inside, and picks the fastest."""
