"""`python -m mlmc_stream`."""

from mlmc_stream.cli.main import main

if __name__ == "__main__":
    main()
