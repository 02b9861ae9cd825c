"""The execute stage, which calls read tools and models, and holds their credentials."""
