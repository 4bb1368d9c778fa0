"""fastcal in other libraries' terms. Each module needs the library that it is named after."""
