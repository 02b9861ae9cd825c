"""Durable notices of tasks and runs, sent to webhooks, chats and mailboxes."""
