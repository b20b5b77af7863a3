"""The classes of generated scenes."""

SCENE_CLASSES = ("coast", "corridor", "forest", "mountain", "skyline")
