"""One small protocol for growing and shrinking groups of machines, and one module per provider."""
