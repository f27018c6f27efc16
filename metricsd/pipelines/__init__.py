"""What a running pipeline keeps between evaluations: decisions, reservations and streams.

The encoding of stream messages is here too. Computing the decisions belongs in `evaluation`.
"""
