"""The pure core: state, time and events in; decisions and a time to wake out."""
