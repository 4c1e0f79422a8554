"""What is learnt by running a program: timings, traces, faults and operands."""
