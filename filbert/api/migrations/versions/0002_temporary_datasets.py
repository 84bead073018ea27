"""Data sets that last only as long as the jobs that use them."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0002", "0001"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("temporary", sa.Boolean, nullable=False, server_default=sa.false()))
