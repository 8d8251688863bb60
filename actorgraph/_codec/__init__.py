"""Values to stored data and back. Start at `codec`.

`classes` decides which user classes may be stored. Where one is not to be built yet, as during a migration, an instance
is read as a *stand-in*. `restore` runs migration steps on stand-ins, and then builds them.
"""
