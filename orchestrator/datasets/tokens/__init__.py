"""These modules turn texts and chats into tokens and back, as a checkpoint's own files describe."""
