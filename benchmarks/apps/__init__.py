"""The servers under test. Each library's module builds the same offer in its own idiom."""
