"""The subcommands. Each is a thin call into a public function, and imports torch only when run."""
