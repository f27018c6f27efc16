"""Watches the outside world, and reports it as `placement.events`.

An input is given an `emit` function, and never touches the allocation. To add one, give it the
shape of `engine.Input`, define its event, handle that in `Placer.apply`, and start it in `Engine`.
"""
