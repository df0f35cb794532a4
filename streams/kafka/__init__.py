"""The Kafka back end. Start at `log.py`.

provision   creates and checks the topics, over a connection from `broker` and `metadata`
election    picks the leader, whose `writer` commits each step in one transaction
reader      reads committed records, and joins those that `parts` had to split
compacted   writes a compacted topic as a table, for `tenure.budgets`
clients     makes every aiokafka client, since several of its defaults lose data
faults      puts a timeout on each call, and explains its errors
settings    the TENURE_KAFKA_* variables
"""
