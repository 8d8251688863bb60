"""`python -m actorgraph` is the `actorgraph` command."""

from actorgraph._cli.main import main

if __name__ == "__main__":
    main()
