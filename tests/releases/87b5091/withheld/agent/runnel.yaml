{
  "state": "{folder of agent}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/withheld_source",
      "tables": [
        "public.*",
        {
          "name": "public.person",
          "exclude_columns": [
            "pin"
          ],
          "where": "region = 'north'"
        }
      ],
      "exclude_tables": [
        "public.vault"
      ]
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "postgresql://postgres@{server}/withheld_target"
    }
  }
}