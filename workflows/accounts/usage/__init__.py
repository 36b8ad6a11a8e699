"""`mj usage`: tokens and their cost, from the records that harnesses keep in staged homes."""

from mj.workflows.accounts.usage.indexing import remember as remember
