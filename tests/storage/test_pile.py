def test_a_large_transaction_leaves_no_long_pile_of_loose_packs(embedded):
    with embedded.transaction() as transaction:
        for number in range(2500):
            transaction.put(str(number), f"text {number}")
    pile = embedded._service.backend.read(lambda reader: reader.pack_numbers(True, 0, 2500))
    assert len(pile) < 128
    assert embedded.checkout("1234").read() == "text 1234"
