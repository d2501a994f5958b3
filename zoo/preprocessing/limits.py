"""Input limits, which are checked before processing, both for files and in the graph."""

MAX_PIXELS = 150_000_000
MAX_TEXT_BYTES = 1_000_000
MAX_ROWS = 10_000  # of one request
MAX_REQUEST_BYTES = 10_000_000  # of one request's text
MAX_OUTPUT_SIZE = 100_000_000  # the element count of one response, including padding
MAX_SUBWORDS = 20_000  # of one text for a pretrained encoder
SAMPLE_RATE = 16_000  # in Hz, of a graph's audio input
MAX_AUDIO_BYTES = 250_000_000  # of one request, which is over two hours
