"""Checks a compiled config against its source: a few programs of a launch run in both, and must store the same.

launches, reasons      what a check is given, and how it gives up; these need no numpy
jobs, checking         a check as a worker gets it, and its steps
seeds, memory          the values that nothing computed, and memory that exists only where it is touched
source, compiled       the runs on the interpreter and on the emulator
steering, hints        which values decide addresses and loops, and whether the kernel's promises hold
noise, comparing       what another correct compiler might have stored, and the differences that are left
"""
