"""The most that metricsd accepts of each input. docs/metricsd.md lists them for operators."""

HOSTS_PER_CALL = 50_000
NAME_LENGTH = 4096
RESERVE_ID_LENGTH = 256
RESERVATIONS_PER_PIPELINE = 100_000
STREAMS = 1000

SERIES_PER_QUERY = 500_000
REPLY_BYTES = 128 * 2**20
TOKEN_REPLY_BYTES = 2**20
QUERIES_PER_SERVER = 16

QUERY_LENGTH = 65_536
QUERY_OPERATIONS = 256
TEMPLATE_LENGTH = 4096
TEMPLATE_OPERATIONS = 64

# Values and weights stay far enough below the largest float that no sum of products overflows.
VALUE_MAGNITUDE = 1e200
WEIGHT_MAGNITUDE = 1e15

EXAMPLES = 5
