"""Frozen values, schemas, reducers, validation, apply and diff.

To follow an update, start at `Schema.step`: it hands each value to its field's step, which freezes it, tests it
against the field's shape, reduces it, and records the change as edits. The modules, by subject:

values    `scalars` is the table of the types that have no parts.
          `readonly`, `vector`, `maps` and `records` are the frozen kinds. `freeze` makes them, `containers` makes
          changed copies, and `paths`, `jsonable` and `showing` read them.
edits     `compare` (with `align`) finds the edits between two values, `patch` replays them, `diff` presents them.
types     `hints` resolves an annotation, `types` compiles it to one of the `shapes`, `families` picks the container
          that it promises, and `structure` builds a value of it from JSON, with `models` for pydantic's.
          `refusals` words what does not fit.
reducers  `reducers` names the built-ins. Their steps are in `steps`, `merging` and `upserting`, and work on `sites`.
schemas   `declare` and `versions` take a class's options, `compiling` turns them into `fields`, and `lookup` keeps
          the resulting `schema`. It is given `updates`, through `detach` or, if they came as JSON, `inputs`.
"""
