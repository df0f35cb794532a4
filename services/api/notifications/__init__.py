"""Mail and chat about people's jobs. The scheduler takes no part, and the journal gains no step.

    decisions in SQL -> collector -> the store's outbox -> sender -> messages -> channels

Every API runs the sender's loop, and the store keeps them from sending anything twice.
"""
