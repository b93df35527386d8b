"""This engine runs the modes that judge element by element. Each of them adds only its rule."""
