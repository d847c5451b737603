"""Flags and commands. Only this package imports absl."""
