"""Location: `cleaning` and `track` turn fixes into a track, which the other modules measure."""
