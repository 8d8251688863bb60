"""Calls between asyncio and trio, which run in different OS threads.

`loops` and `entry` do not import asyncio. The other modules do, so they are imported only when a call first crosses.
"""
