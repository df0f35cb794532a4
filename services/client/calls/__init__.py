"""The client's calls, by subject. To add one, write a coroutine method here and mark it `@call`."""
