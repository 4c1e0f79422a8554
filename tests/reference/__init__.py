"""A slow and obvious interpreter of the kernel IR, which shares no arithmetic with the compiler."""
