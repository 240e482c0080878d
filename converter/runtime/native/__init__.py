"""Finds the places in a program where a kernel of `converter.kernel` fits, probes it there, and puts in the call."""
