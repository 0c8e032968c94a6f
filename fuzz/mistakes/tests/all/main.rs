mod planted;
