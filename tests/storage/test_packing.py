def test_a_large_transaction_leaves_few_loose_packs(embedded):
    with embedded.transaction() as transaction:
        for number in range(2500):
            transaction.put(str(number), f"text {number}")
    embedded._service.packer.wait()
    loose = embedded._service.backend.read(lambda reader: reader.pack_numbers(True, 0, 2500))
    assert len(loose) < 128
    assert embedded.checkout("1234").read() == "text 1234"
