"""These modules keep a history's runs on disk, and read them back as tables."""
