"""The front end of jit.script: a partial evaluator from Python's syntax to a graph.

An expression evaluates to a term (terms.py): a Python object that is known while compiling, or a
value of the graph. Branches on known conditions are decided at once, and functions are inlined
with what is known of their arguments. That is how layers that were written as ordinary Python
come to compile. `entry` is the way in.
"""
