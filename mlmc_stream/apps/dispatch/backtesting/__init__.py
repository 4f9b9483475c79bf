"""Closed-loop replay of real series under several policies, all settled by one rule."""
