"""The Kafka back end. Several of aiokafka's defaults lose data, so every client is made here."""
