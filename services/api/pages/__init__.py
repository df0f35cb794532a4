"""The dashboard's routes. They gather what `services/web` shows, and change no cluster."""
