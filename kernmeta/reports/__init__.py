"""Tables and plots. `import kernmeta` does not load them."""
