"""The `memfusion` command: one module a subcommand, each with a `main(argv)`."""
