"""What Tenure says and stores: events, decisions and configuration, and their Avro form.

Private, with all that is in it: programs import from `tenure`.
"""
