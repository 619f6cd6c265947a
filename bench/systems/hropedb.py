import hropedb


class System:
    def __init__(self, folder):
        self.folder, self.db = folder, hropedb.connect(folder)

    def load(self, data):
        self.main = self.db.create("doc", data, kind="text")
        self.first = self.main.head.id

    def edit(self, offset, data):
        self.main.edit([(offset, len(data), data)])

    def fork(self, name):
        self.main.fork(name)

    def diverge(self, offset):
        self.pair = self.main.head, self.main.fork("other").edit([(offset, 1, "!")])

    def upload_apart(self):
        self.pair = self.pair[0], self.db.put("apart", self.pair[1].read())

    def lcp(self):
        return self.db.lcp(*self.pair)

    def read(self):
        return self.main.read_bytes()

    def settle(self):
        self.db.gc()
        self.db.close()

    def read_first(self):
        with hropedb.connect(self.folder) as db:
            return db.checkout("doc", self.first).read_bytes()
