"""What only a real GPU can show. `pytest --hardware` runs this and the contract suite."""
