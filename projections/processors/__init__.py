"""The processors, which turn the log's topics into what people and tools read. Start at `journal`.

    tenure.journal -> journal -> the projections in SQL
                         `-----> budgets -> tenure.budgets (on Kafka only)
    tenure.usage   -> usage   -> the totals of usage in the store

On the embedded log `Processor.run` follows both topics itself. On Kafka, `faust_app` feeds the same
code from Faust agents, and `faust_driver` adapts Faust's consumer to that.
"""
