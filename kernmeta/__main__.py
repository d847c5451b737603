"""`python -m kernmeta`."""

from kernmeta.cli.tool import run

if __name__ == "__main__":
    run()
