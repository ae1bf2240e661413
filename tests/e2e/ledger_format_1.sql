-- A ledger in format 1, which every release must read and add to. Never change it; give a new format a file of its own.
PRAGMA application_id = 1196448332;
PRAGMA user_version = 1;
CREATE TABLE subjects (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, parent INTEGER NOT NULL, host TEXT NOT NULL,
  key TEXT NOT NULL, user TEXT NOT NULL, simulated INTEGER NOT NULL, facts TEXT NOT NULL,
  UNIQUE (kind, parent, host, key, user, simulated));
CREATE TABLE tracks (id INTEGER PRIMARY KEY, subject INTEGER NOT NULL, gauge TEXT NOT NULL, bound REAL NOT NULL,
  UNIQUE (subject, gauge, bound));
CREATE TABLE cells (width INTEGER, start INTEGER, track INTEGER, length INTEGER, seen REAL, sum REAL, peak REAL,
  quiet REAL, spells REAL, PRIMARY KEY (width, start, track)) WITHOUT ROWID;
CREATE TABLE notes (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- The names with "future" in them stand for what a later release may add.
INSERT INTO subjects VALUES
  (1, 'gpu', 0, 'node', 'GPU-1', '', 0, '{"name":"NVIDIA H100","index":"0","memory":8e10,"future":1}'),
  (2, 'holder', 1, '', 'ann/vision/train', 'ann', 0, '{"managed":true,"name":"train","team":"vision"}'),
  (3, 'server', 0, 'node', 'chat', 'root', 0, '{"name":"chat","kind_of_server":"gpudoze","slo":2.0,"late_share":0.01}'),
  (4, 'future', 0, 'node', 'x', '', 0, '{}');
INSERT INTO tracks VALUES
  (1, 1, 'busy', 0), (2, 1, 'allocated', 0), (3, 2, 'busy', 0), (4, 2, 'allocated', 0), (5, 3, 'successes', 0),
  (6, 3, 'latency', 1), (7, 3, 'latency', 9e999), (8, 1, 'future', 0), (9, 4, 'busy', 0);
INSERT INTO cells VALUES
  (3600, 1767225600000, 1, 3600000, 3600, 900, 1, 1800, 3),
  (3600, 1767225600000, 2, 3600000, 3600, 3600, 1, 0, 0),
  (3600, 1767225600000, 3, 3600000, 3600, 900, 1, 1800, 3),
  (3600, 1767225600000, 4, 3600000, 3600, 3600, 1, 0, 0),
  (3600, 1767225600000, 5, 3600000, 3600, 40, 1, 3560, 40),
  (3600, 1767225600000, 6, 3600000, 40, 40, 1, 0, 0),
  (3600, 1767225600000, 7, 3600000, 40, 40, 1, 0, 0),
  (3600, 1767225600000, 8, 3600000, 3600, 1, 1, 0, 0),
  (3600, 1767225600000, 9, 3600000, 3600, 1, 1, 0, 0),
  (300, 1767229200000, 1, 300000, 300, 0, 0, 300, 0),
  (60, 1767229500000, 1, 60000, 50, 50, 1, 0, 1),
  (10, 1767229560000, 1, 10000, 10, 0, 0, 10, 0);
INSERT INTO notes VALUES ('clock', 1767229570000);
