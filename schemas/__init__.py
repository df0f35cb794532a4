"""What Tenure says and stores: events, decisions and configuration, and their Avro form."""
