"""The demo: a throwaway cluster, a small trainer, and the story of two teams."""
