import random

from lowtide.ss3.lookup import END, WordTable


def test_a_table_reads_words_as_a_dictionary_does():
    chance = random.Random(0)
    # So few letters give many words that share a slot, or their first eight bytes.
    words = ["".join(chance.choices("abé", k=chance.randint(1, 19))).encode() for _ in range(6000)]
    numbers = {word: number for number, word in enumerate(words[::2], 1)}
    line = b"".join(word + b" " * chance.randint(1, 3) for word in words).rstrip()
    found = WordTable(numbers).read([line])
    assert found.tolist() == [*(numbers.get(word, 0) for word in words), END]
