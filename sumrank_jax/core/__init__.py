"""What every other layer needs: recipes, errors, fingerprints, files and the keyed store."""
