"""One LangChain chat app, as stepstream and Aegra each serve it from PostgreSQL."""
