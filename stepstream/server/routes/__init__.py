"""The routes for graphs, runs and threads, and their OpenAPI description."""
