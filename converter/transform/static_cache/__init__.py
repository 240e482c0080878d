"""What `--kv-cache` is made of.

`recognition` finds a decoder's cache. `tying` restates the graph in one length of the past and one number of new
tokens. `slots` and `rules` then store every axis that grows with the past at its largest size, and keep what lies
beyond its true size out of the results. `steps` lets the check compare that model with its source.
"""
